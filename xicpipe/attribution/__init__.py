"""Attribution methods, which compute the relevance of each image region to each caption word."""
