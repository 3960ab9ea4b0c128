"""`Classifier` and `Regressor`: the trainer with the interface of scikit-learn's estimators."""
