"""From a Hugging Face classifier, its processor and pictures to explanations."""
