[inputs: ["{mix,.formatter}.exs", "{bench,examples,lib,scripts,test}/**/*.{ex,exs}"]]
