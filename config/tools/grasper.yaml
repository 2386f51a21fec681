# A motorised 5 mm grasper.
length: 0.42
radius: 0.0025
mass: 0.3
jaw_length: 0.018
jaw_opening: 1.0
