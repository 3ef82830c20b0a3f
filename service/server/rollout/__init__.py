"""Which bytes a server's replicas serve, and how `--watch` changes them on all at once.

One replica, the reader, looks at the user's files and gives a copy to the coordinator. Every
replica loads from that copy, so they agree, whenever and wherever they start.

    watcher -> version -> the reader tries it -> the others load it -> all swap
"""
