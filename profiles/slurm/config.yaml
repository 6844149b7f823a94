# snakemake --profile profiles/slurm [--configfile FILE]. See docs/hpc.md.
executor: slurm
jobs: 100
latency-wait: 60
retries: 2  # Each attempt asks for more time and memory, and training resumes.
slurm-requeue: true  # The executor would wait for ever for a pre-empted job.
keep-going: true

# Jobs of a few seconds share a submission.
groups:
  export: small
  draw_influence_absolute: small
  draw_influence_relative: small
  draw_faithfulness_curves: small
  draw_feature_ablation: small
  draw_lrp_dimensions: small
  draw_style_checks: small
  draw_error_trees: small
group-components:
  small: 4
