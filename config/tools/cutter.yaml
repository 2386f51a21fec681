# Motorised 5 mm scissors.
length: 0.42
radius: 0.0025
mass: 0.3
jaw_length: 0.016
jaw_opening: 1.0
cuts: true
