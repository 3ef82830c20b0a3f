"""Other tools' ONNX files: which family each is of, and how that family's answers are read.

- file has the evidence: a file's metadata, its graph, and what that gives for one picture.
- family has what a family returns. Each family has a file, and recognition lists them.
- refusals names the models that we do not run, and those whose outputs are impossible.
- heads finds the raw maps behind a file's own decoding, so that a backend can decode them.
"""
