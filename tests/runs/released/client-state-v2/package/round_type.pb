
ô
À½
•
state‹ˆ

total:


server"	
e
own^:\
	
clientsMK

digest"	

sums"	
ÿÿÿÿÿÿÿÿÿ

note"

visits"
#
values:
	
clients
"®«
Ž‹ˆ

total:


server"	
e
own^:\
	
clientsMK

digest"	

sums"	
ÿÿÿÿÿÿÿÿÿ

note"

visits"
:


server"	