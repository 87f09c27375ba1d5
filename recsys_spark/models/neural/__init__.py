"""The only package that imports TensorFlow. Import it inside `fit`, never at the top of a model file."""
