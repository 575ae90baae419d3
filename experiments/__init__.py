"""Item sets, studies, statistics, the report and the command line.

Nothing is imported here, so that `secondthoughts --help` answers at once. The public parts are `items`, `study`,
`tracing`, `stages`, `ablation` and `report`.
"""
