"""From a Hugging Face classifier, its tokenizer and strings to explanations."""
