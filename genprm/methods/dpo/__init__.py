"""R-PRM's second round: a judge learns by DPO from its own critiques, with no new label."""
