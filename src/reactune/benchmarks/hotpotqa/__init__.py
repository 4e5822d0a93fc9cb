"""Search and lookup over a local Wikipedia, with HotpotQA's questions."""
