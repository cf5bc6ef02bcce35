"""A trained model outside its run: loading it, exporting it and predicting with it."""
