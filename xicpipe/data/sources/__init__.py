"""One module per dataset, named after `data.name`. Each defines `read_dataset`."""
