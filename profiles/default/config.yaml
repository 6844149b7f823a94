# After a kill, the same command goes on where the run stopped.
rerun-incomplete: true
# Snakemake's lock would outlive a kill. Each study has one of its own, which does not.
nolock: true
# The default one solves an integer program before each job.
scheduler: greedy
# The records judge code, settings and inputs. Snakemake's own view of them only adds needless runs.
rerun-triggers: [mtime]
