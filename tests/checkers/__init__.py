"""Pure functions that judge a history by what its clients saw: values, and real-time order."""
