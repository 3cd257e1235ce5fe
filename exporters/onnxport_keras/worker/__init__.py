"""Code that runs in the interpreter that has Keras. It keeps to Python 3.6."""
