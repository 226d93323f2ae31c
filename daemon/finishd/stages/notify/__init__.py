"""Tell owners and administrators: gather the news, word it, and deliver it."""
