"""From stored features to scores, and from scores to outcomes that can be stood behind."""
