"""The patient twin, the catheter's rod and the X-ray."""
