
ƒ
€
ki
N
weightsCA

	trainable
	"‚
!
non_trainable

"‚‚

x"ÿÿÿÿÿÿÿÿÿ‚"ÿÿÿÿÿÿÿÿÿ¶
ê
'type.googleapis.com/tensorflow.GraphDef¾
@
inputPlaceholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ‚
:
input_1Placeholder*
dtype0*
shape:
‚‚
9
input_2Placeholder*
dtype0*
shape:	‚
)
MatMulMatMulinputinput_1*
T0
,
MatMul_1MatMulMatMulinput_2*
T0
%
outputIdentityMatMul_1*
T0"ª9
7
(
&



	input_2:0



	input_1:0
	
input:0

output:0