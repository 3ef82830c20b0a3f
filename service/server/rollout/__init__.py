"""Which bytes a server's processes serve, and how `--watch` changes them on all at once.

One process that runs networks, the *reader*, looks at the user's files and gives the hub a copy.
Every such process loads from that copy, so they agree, whenever and wherever they start.

    watcher -> version -> the reader tries it -> the others load it -> all swap
"""
