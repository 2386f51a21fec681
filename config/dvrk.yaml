# A dVRK PSM, driven from an MTM, above a simulated liver. The names are those of dvrk_system.
# `keyhole up config/dvrk.yaml --rehearse` runs it on a simulated dVRK.
version: 1
arms:
  PSM1:
    robot: psm_classic
    backend: dvrk
    base: {xyz: [0, 0, 0.2]}
masters:
  MTMR: {arm: PSM1, scale: 0.2}
anatomy:
  liver: {phantom: liver, pose: {xyz: [0, 0, 0.02]}, margin: 0.004}
