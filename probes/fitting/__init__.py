"""Fitting linear maps out of fold: the estimators, the nested cross-validation and the baselines."""
