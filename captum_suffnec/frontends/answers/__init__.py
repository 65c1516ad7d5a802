"""From a language model, a question and a context to the sources that its answer rests on."""
