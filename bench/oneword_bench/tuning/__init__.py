"""Refits the priors of `one_word_search` to some rankers."""
