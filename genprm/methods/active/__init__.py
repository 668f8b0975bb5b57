"""Active labelling, as in ActPRM: a first judge chooses what else is labelled."""
