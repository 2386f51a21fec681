# A real MTM drives a simulated PSM over a breathing liver.
version: 1
arms:
  simulated_psm:
    robot: psm_classic
    backend: mujoco
    base: {xyz: [0, 0, 0.2]}
masters:
  MTMR: {arm: simulated_psm, scale: 0.2}
anatomy:
  liver:
    phantom: liver
    pose: {xyz: [0, 0, 0.02]}
    moving: {breathing: {amplitude: [0, 0, 0.003], period: 4}}
