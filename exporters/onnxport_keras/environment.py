"""One environment with every generation of Keras, since none of them loads the files of all the others."""

from onnxport.plugin import Recipe

RECIPE = Recipe(
    title="Keras",
    probe="import keras; version = keras.__version__",
    conda=("python=3.11", "pip"),  # Theano imports modules that Python 3.12 dropped
    build_tools=("setuptools==80.9.0", "wheel==0.45.1"),
    pip=(
        "tensorflow-cpu==2.22.1",
        "keras==3.16.0",
        "theano==1.0.5",
        "h5py==3.14.0",
        "numpy==2.4.6",
        "scipy==1.17.1",
        "pyyaml==6.0.3",
    ),
    pip_apart={
        "1.0.6": ("keras==1.0.6",),
        "1.2.2": ("keras==1.2.2",),
        "2.1.4": ("keras==2.1.4",),
        "2.2.4": ("keras==2.2.4", "keras_applications==1.0.8", "keras_preprocessing==1.1.2"),
        "tf_keras": ("tf_keras==2.22.0",),  # it asks for TensorFlow's large GPU build, but runs on any
        "3.3.3": ("keras==3.3.3",),
        "3.7.0": ("keras==3.7.0",),
        "3.9.2": ("keras==3.9.2",),
        "3.15.1": ("keras==3.15.1",),
    },
    variables={"TF_CPP_MIN_LOG_LEVEL": "3"},
    platforms=("linux-x86_64",),
)
