from onnxport._cli.main import main

main()
