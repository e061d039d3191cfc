[
  inputs: [
    "{mix,.formatter}.exs",
    "fuzz/*.exs",
    "{bench,examples,lib,scripts,test}/**/*.{ex,exs}"
  ]
]
