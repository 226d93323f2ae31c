"""What finishd knows of logs, as data: the shipped library and a site's own folder."""
