# A catheter under a C-arm. With no `twin`, each episode has another procedural patient. See docs/catheter.md.
catheter:
  # twin: my_patient/patient_twin.yaml
  # goal: brachiocephalic_trunk
  start: access
carm:
  size: 1024
  orbit: 0.7853981633974483   # LAO 45
