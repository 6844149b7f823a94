"""Ada-LSTM and its layer-wise relevance propagation."""
