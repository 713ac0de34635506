"""The files of TPV, the Total Perspective Vortex, in which most sites keep their ladders."""
