# A plain 5 mm shaft.
length: 0.42
radius: 0.0025
mass: 0.2
