# The tools that the job needs. The driver mounts the files, so nothing is copied in.
ARG BASE=busybox:1.37
FROM ${BASE}
ENV LC_ALL=C
