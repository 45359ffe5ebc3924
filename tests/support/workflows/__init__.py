"""Users' workflows for the plugin to protect."""
