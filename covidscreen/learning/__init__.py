"""Recipes, and the estimators, fine-tuning and optimisers that they name."""
