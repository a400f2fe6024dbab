# cronctl answers each Tab itself, with the names of the jobs in force.
CRONCTL_COMPLETE=fish cronctl | source
