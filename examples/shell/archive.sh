#!/bin/sh
set -eu

# The publisher chose the ID, so check it before it becomes a file's name.
case $ACKGATE_MESSAGE_ID in
  '' | *[!A-Za-z0-9_-]*) echo "the ID is not a plain name" >&2 && exit 65 ;;
esac
gzip >"archive/$ACKGATE_MESSAGE_ID.gz"
