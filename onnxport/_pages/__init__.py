"""`--report PAGE.html`: a command's report as one page that needs no other file and no network."""
