#!/bin/sh
# Tells Snakemake how a job is doing. While the cluster cannot answer, the job counts as running.
case $(clew app status --json "$1") in
    *'"final_status":"SUCCEEDED"'*) echo success ;;
    *'"final_status":"FAILED"'* | *'"final_status":"KILLED"'*) echo failed ;;
    *) echo running ;;
esac
