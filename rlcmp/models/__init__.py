"""Networks: a torso makes features of an observation, and a head gives them a meaning."""
