"""Loading a model, its tokens, its thinking and int8."""
