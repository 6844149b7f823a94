# The error tree of Li and Harrison (2021). Figure 4 was not available, so the tree is
# reconstructed from their section 3.3.2 and Table 1. The table is their Table 1.
#
# G, C and T are the content words of the generated caption, the dense captions and the references,
# and S = G ∩ C. A condition compares a count with another count or with an integer:
#   shared |S|    shared_right |S ∩ T|    shared_wrong |S \ T|    right |G ∩ T|
# A leaf has two names: for G from the current style, and for G from the other styles.
tree:
  if: shared > 0
  then:
    if: shared_right > 0
    then:
      if: shared_right >= shared_wrong
      then: A/1
      else: B/2
    else:
      if: right > 0
      then: C/3
      else: D/4
  else:
    if: right > 0
    then: E/5
    else: F/6

# The first and second prediction for each pair of leaves: style, dense (the paper's "Caption"),
# image (its "ResNext") or other.
table:
  A-1: [style, other]
  A-2: [style, other]
  A-3: [style, other]
  A-4: [image, other]
  A-5: [style, other]
  A-6: [image, other]

  B-1: [style, dense]
  B-2: [dense, other]
  B-3: [style, dense]
  B-4: [dense, other]
  B-5: [style, dense]
  B-6: [image, dense]

  C-1: [style, dense]
  C-2: [dense, other]
  C-3: [image, other]
  C-4: [dense, other]
  C-5: [dense, style]
  C-6: [image, dense]

  D-1: [style, dense]
  D-2: [dense, other]
  D-3: [dense, style]
  D-4: [dense, other]
  D-5: [dense, style]
  D-6: [image, dense]

  E-1: [style, other]
  E-2: [dense, other]
  E-3: [style, image]
  E-4: [dense, other]
  E-5: [style, other]
  E-6: [image, other]

  F-1: [style, other]
  F-2: [style, dense]
  F-3: [style, dense]
  F-4: [style, dense]
  F-5: [style, image]
  F-6: [style, image]
