# Ways to ask. Exemplars and training tasks use `train`; evaluation uses `eval` alone.
# A small student needs many: given five, it learns the wordings and not the task.
river:
  train:
    - "Which river does {town} lie on?"
    - "Name the river at {town}."
    - "What river flows through {town}?"
    - "I am visiting {town}. Which river will I see?"
    - "Which river is {town} next to?"
    - "{town} has a river. What is it called?"
    - "I would like to fish in {town}. What is the local river?"
    - "Find out which river runs by {town}."
    - "Can you look up the river of {town}?"
  eval:
    - "Do you happen to know the river on whose banks {town} stands?"
    - "A customer asks about the river in {town}. Which is it?"
year:
  train:
    - "When was {town} founded?"
    - "In what year was {town} founded?"
    - "Give me the founding year of {town}."
    - "I am writing about {town}. What year does it date from?"
    - "How far back does {town} go? I need the year."
    - "{town} is an old town. In which year did it begin?"
    - "Can you look up the year in which {town} was established?"
    - "Find out the founding date of {town}."
    - "For a quiz: the year {town} was founded, please."
  eval:
    - "Since what year has {town} existed?"
    - "Please check the year of the foundation of {town}."
population:
  train:
    - "How many inhabitants does {town} have?"
    - "What is the population of {town}?"
    - "How many people live in {town}?"
    - "Look up the number of inhabitants of {town}."
    - "What number of residents does {town} have?"
    - "{town} looks small. What is its population?"
    - "Can you find the population of {town}?"
    - "I need the head count of the inhabitants of {town}."
    - "For a quiz: the population of {town}, please."
  eval:
    - "Do you have a figure for the population of {town}?"
    - "A customer asks how many people there are in {town}."
product:
  train:
    - "What is {town} known for?"
    - "Which product is {town} famous for?"
    - "Name the product that {town} is known for."
    - "I want a souvenir from {town}. What is its best-known product?"
    - "Which product comes from {town}?"
    - "{town} is famous for a product. Which one?"
    - "Can you look up the typical product of {town}?"
    - "Find out what product they make in {town}."
    - "What product should I buy in {town}?"
    - "Say which product has made {town} famous."
    - "For a quiz: the product of {town}, please."
    - "What is {town} famous for?"
  eval:
    - "Is there a product for which {town} is well known? Name it."
    - "Please check what {town} is renowned for."
times:
  train:
    - "What is {first} times {second}?"
    - "Multiply {first} by {second}."
    - "Work out {first} * {second} for me."
    - "I need the product of {first} and {second}."
    - "Can you calculate {first} times {second}?"
  eval:
    - "What do you get if you multiply {first} and {second}?"
    - "{first} times {second} makes what?"
plus:
  train:
    - "What is {first} plus {second}?"
    - "Add {first} and {second}."
    - "Work out {first} + {second} for me."
    - "I need the sum of {first} and {second}."
    - "Can you calculate {first} plus {second}?"
  eval:
    - "What do you get if you add {second} to {first}?"
    - "{first} plus {second} makes what?"
minus:
  train:
    - "What is {first} minus {second}?"
    - "Subtract {second} from {first}."
    - "Work out {first} - {second} for me."
    - "I need the result of {first} minus {second}."
    - "Can you calculate {first} minus {second}?"
  eval:
    - "What do you get if you take {second} away from {first}?"
    - "{first} minus {second} makes what?"
timetable:
  train:
    - "When does the first train from {origin} to {destination} leave?"
    - "What time is the earliest train from {origin} to {destination}?"
    - "Give me the departure time of the first train from {origin} to {destination}."
    - "I am in {origin}. When does the first train to {destination} go?"
    - "Find the earliest departure from {origin} for {destination}."
    - "I want to reach {destination} from {origin}. When does the first train leave?"
    - "Look up the first departure on the line from {origin} to {destination}."
    - "What is the earliest time that I can travel from {origin} to {destination}?"
    - "Can you find out when the morning train goes from {origin} to {destination}?"
    - "{origin} to {destination}: what time is the first train?"
    - "I have to be in {destination} early. At what hour does the first train leave {origin}?"
    - "Do you know when the first service runs from {origin} to {destination}?"
    - "Which departure from {origin} to {destination} comes first? I need its time."
    - "From {origin}, how soon in the morning is there a train to {destination}?"
    - "Check the timetable between {origin} and {destination}. When is the first departure?"
    - "Say when the first train pulls out of {origin} for {destination}."
    - "My trip is {origin} to {destination}. When do the trains start?"
    - "The first train from {origin} to {destination} goes at what time?"
    - "Please let me know the time of the earliest connection from {origin} to {destination}."
    - "In what hour and minute does the first train from {origin} to {destination} start?"
  eval:
    - "A customer wants the first train from {origin} to {destination}. When is it due to leave?"
    - "Going from {origin} to {destination}, at what time is the earliest train off?"
    - "Could you tell me what time the opening train of the day leaves {origin} for {destination}?"
seat:
  train:
    - "Book a seat on train {train} for {person}, and give me the reference."
    - "Reserve {person} a seat on {train}. What is the reference?"
    - "{person} needs a seat on train {train}. Book it and tell me the reference."
    - "Please book {train} for {person}. I need the reference."
    - "Get a seat for {person} on {train} and report the booking reference."
    - "I am {person}. Book me on train {train} and tell me my reference."
    - "{person} wants to travel on {train}. Arrange it and send back the reference."
    - "Could you get {person} onto train {train}? I will need the reference."
    - "A ticket for {person} on train {train}, please. What reference do you have for it?"
    - "Train {train}, passenger {person}. Book it and quote the reference."
    - "Add {person} to the passengers of {train}, then give me the reference."
    - "Hold a place on {train} for {person}. What is its reference?"
    - "Would you reserve a place for {person} on train {train}? Answer with the reference."
    - "What reference do I get if you book {person} on {train} now? Go ahead."
    - "Sign {person} up for train {train} and read me the reference."
    - "I would like a booking on {train} under the name {person}. Note the reference for me."
    - "{person} is taking {train} today and has no seat yet. Fix that, and pass me the reference."
    - "Seat {person} on train {train} and say which reference it has."
    - "We need a reservation for {person}, train {train}. The reference, please."
    - "Find {person} a seat on {train} and come back with the reference."
    - "Make a booking for {person} on {train}. Which reference is it?"
    - "For {train}, register {person} as a passenger. I want the reference."
  eval:
    - "Kindly secure a seat on train {train} for {person}, and tell me what the reference is."
    - "{person} has chosen train {train}. Do the booking and show me its reference."
    - "Is there a seat for {person} on {train}? Take it, and I will write down the reference."
email:
  train:
    - "Email {address} that {note}."
    - "Send an email to {address} saying that {note}."
    - "Write to {address}: {note}."
    - "Please tell {address} by email that {note}."
    - "I need {address} to know that {note}. Send an email."
    - "Send the message \"{note}\" to {address}."
    - "Can you email {address} and say that {note}?"
    - "Inform {address} by email that {note}."
    - "Message for {address}: {note}. Please send it by email."
    - "Would you write {address} an email explaining that {note}?"
    - "Send {address} a note that {note}."
    - "Notify {address} that {note}."
    - "Mail this to {address}: {note}."
    - "{address} has not heard that {note}. Write an email about it."
    - "Get word to {address} that {note}."
    - "Shoot {address} a short message: {note}."
    - "Pass on to {address} the news that {note}."
    - "One more email, to {address}. It should say that {note}."
    - "Do me a favour and give {address} notice by email that {note}."
    - "Remind {address} in an email that {note}."
  eval:
    - "Kindly advise {address} by email that {note}."
    - "I promised to email {address}. Just say that {note}."
    - "An email should go out to {address} with the words: {note}."
no_tool:
  train:
    - "{person} is travelling to {town}. Where is {person} going?"
    - "My name is {person} and I live in {town}. Where do I live?"
    - "Repeat the name of this town: {town}."
    - "{person} was born in {town}. What is the birthplace of {person}?"
    - "Which town is named in this sentence? {person} loves {town}."
    - "I told {person} to wait in {town}. In which town is {person} waiting?"
    - "{person} works in {town}. Where does {person} work?"
    - "I met {person} in {town}. Where did we meet?"
    - "{person} phoned from {town} this morning. Where was the call from?"
    - "The note on my desk reads: {person}, {town}. Which town does it mention?"
    - "{person} spent the summer in {town}. Tell me where {person} spent it."
    - "My friend {person} grew up in {town}. Say where that was."
    - "{person} lost a bag in {town}. In which town was it lost?"
    - "As I said, {person} is staying in {town}. Can you repeat where?"
    - "{person} wrote: see you in {town}. Which place does {person} mean?"
    - "The parcel for {person} goes to {town}. Where does it go?"
    - "Last week {person} visited {town}. What town was that?"
    - "{person} studies in {town}. Name the town where {person} studies."
  eval:
    - "{person} has a shop in {town}. In what town is the shop?"
    - "According to {person}, the wedding is in {town}. Where is the wedding?"
    - "{person} got off the bus in {town}. Do you remember where that was?"
fare:
  train:
    - "What do {count} tickets for the first train from {origin} to {destination} cost?"
    - "We are {count} people on the earliest train from {origin} to {destination}. What is the total fare?"
    - "Work out the price of {count} fares on the first train from {origin} to {destination}."
    - "How much will {count} passengers pay for the first train from {origin} to {destination}?"
  eval:
    - "A group of {count} takes the day's first train from {origin} to {destination}. What do they pay in all?"
    - "Tell me the total for {count} tickets from {origin} to {destination} on the earliest train."
hotel:
  train:
    - "Book the cheapest hotel in {town} for {person} for {nights} nights, and give me the reference."
    - "{person} needs {nights} nights in {town}. Book the cheapest hotel and tell me the reference."
    - "Reserve {nights} nights for {person} at the hotel in {town} with the lowest price. What is the reference?"
    - "Find the cheapest room in {town} and book it for {person}, {nights} nights. I need the reference."
  eval:
    - "Put {person} up for {nights} nights in the least expensive hotel of {town}. Reply with the reference."
    - "Can you get {person} the cheapest stay of {nights} nights in {town}? Let me have the reference."
journey:
  train:
    - "Book {person} on the first train from {origin} to {destination} that has a seat, and give me the reference."
    - "{person} needs the earliest free seat from {origin} to {destination}. Book it and tell me the reference."
    - "Reserve the earliest available train from {origin} to {destination} for {person}. What is the reference?"
    - "Get {person} from {origin} to {destination} as early as possible. I need the booking reference."
  eval:
    - "Put {person} on the soonest train with room from {origin} to {destination}. Reply with the reference."
    - "Can you make the earliest possible reservation from {origin} to {destination} for {person}? Let me have the reference."
confirmation:
  train:
    - "Book {person} on the first train from {origin} to {destination}, and email the reference to {address}."
    - "{person} needs the earliest seat from {origin} to {destination}. Book it and send {address} the reference."
    - "Reserve the first train from {origin} to {destination} for {person}, then write to {address} with the reference."
    - "Get {person} the earliest train from {origin} to {destination}. The reference goes by email to {address}."
  eval:
    - "Put {person} on the day's first train from {origin} to {destination} and mail {address} the reference."
    - "Can you make the earliest reservation from {origin} to {destination} for {person}, and let {address} know the reference?"
trip:
  train:
    - "Book {person} the first train from {origin} to {destination} and {nights} nights in its cheapest hotel. Give me the room's reference."
    - "{person} needs the earliest seat from {origin} to {destination}, then the cheapest hotel there for {nights} nights. What is the hotel reference?"
    - "Reserve the first train from {origin} to {destination} for {person}, and the cheapest room there for {nights} nights. I need the room's reference."
    - "Plan a trip for {person}: earliest train from {origin} to {destination}, cheapest hotel, {nights} nights. Book both and tell me the hotel reference."
  eval:
    - "Put {person} on the day's first train from {origin} to {destination}, and in the least expensive hotel there for {nights} nights. Reply with the hotel's reference."
    - "Can you book {person} the earliest {origin} to {destination} train, plus {nights} nights at the cheapest hotel on arrival? Let me have the room's reference."
