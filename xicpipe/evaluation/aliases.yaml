# Synonyms and hyponyms of the detector's class names, in the singular. The list is model-labelled.
# A word that is itself a class name keeps that class.
person: [
  adult, baby, baseball player, basketball player, bicyclist, biker, boy, child, climber, cyclist,
  football player, girl, guy, hiker, hockey player, kid, lady, man, motorcyclist, player, rider,
  rock climber, skateboarder, skater, skier, snowboarder, soccer player, surfer, teenager,
  tennis player, toddler, woman,
]
airplane: [aeroplane, aircraft, jet, plane]
bicycle: [bike]
bird: [duck, goose, parrot, pigeon, seagull]
boat: [canoe, kayak, sailboat, ship]
car: [jeep, racecar, taxi]
cat: [kitten]
cell phone: [cellphone, phone]
couch: [sofa]
cow: [bull, cattle]
dining table: [table]
dog: [collie, greyhound, poodle, puppy, retriever, terrier]
donut: [doughnut]
fire hydrant: [hydrant]
handbag: [purse]
horse: [pony]
motorcycle: [dirt bike, motorbike]
refrigerator: [fridge]
sheep: [lamb]
sports ball: [ball, soccer ball, tennis ball]
tennis racket: [racket, racquet, tennis racquet]
tv: [television]
