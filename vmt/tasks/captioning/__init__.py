"""Writing about pictures: captions, and answers to questions."""
