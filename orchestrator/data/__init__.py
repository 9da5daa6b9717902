"""Finding and decoding images, folds, the audit and phantoms."""
