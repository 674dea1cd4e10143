"""The hashed linear engine, which the estimators and `streamlearn vw` share."""
