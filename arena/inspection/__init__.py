"""Opens the models, transcripts and answers behind the rows of finished results."""
