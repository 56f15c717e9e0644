

HF

state:


server"	
#
values:
	
clients
"CA
:


server"	
%#!

total:


server"	