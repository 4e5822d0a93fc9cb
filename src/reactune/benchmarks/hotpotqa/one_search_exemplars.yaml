# For a very small student, which loops when it imitates two searches. Chosen on training questions: docs/results.md.
# Written for this project: no question or passage here comes from HotpotQA.
- question: In which city was Mary Shelley, the author of Frankenstein, born?
  steps:
    - thought: I need to read about Mary Shelley.
      tool: search
      input: Mary Shelley
      observation: Mary Shelley (30 August 1797 - 1 February 1851) was an English novelist. She was born in London, the daughter of William Godwin and Mary Wollstonecraft.
    - thought: The answer is London.
      tool: finish
      input: London
- question: Which opened first, the Brooklyn Bridge or the Sydney Harbour Bridge?
  steps:
    - thought: I need to read about Brooklyn Bridge.
      tool: search
      input: Brooklyn Bridge
      observation: The Brooklyn Bridge crosses the East River in New York City. Designed by John A. Roebling, it opened in 1883.
    - thought: The answer is Brooklyn Bridge.
      tool: finish
      input: Brooklyn Bridge
- question: The shark film Jaws was directed by which co-founder of DreamWorks?
  on_miss: open_best
  steps:
    - thought: I need to read about Jaws.
      tool: search
      input: Jaws
      observation: (Jaws (film)) Jaws is an American thriller of 1975, directed by Steven Spielberg. In it a great white shark attacks bathers at a seaside town.
    - thought: The answer is Steven Spielberg.
      tool: finish
      input: Steven Spielberg
- question: Were Edvard Grieg and Jean Sibelius both composers?
  steps:
    - thought: I need to read about Edvard Grieg.
      tool: search
      input: Edvard Grieg
      observation: Edvard Grieg (1843 - 1907) was a Norwegian composer and pianist. He wrote the music for Ibsen's play Peer Gynt.
    - thought: The answer is yes.
      tool: finish
      input: "yes"
- question: In what year did Tenzing Norgay and a New Zealander first climb Mount Everest?
  steps:
    - thought: I need to read about Tenzing Norgay.
      tool: search
      input: Tenzing Norgay
      observation: Tenzing Norgay was a Sherpa mountaineer. On 29 May 1953 he and Edmund Hillary became the first to stand on the summit of Mount Everest.
    - thought: The answer is 1953.
      tool: finish
      input: "1953"
- question: Who was born earlier, Claude Monet or Pablo Picasso?
  steps:
    - thought: I need to read about Claude Monet.
      tool: search
      input: Claude Monet
      observation: Claude Monet (14 November 1840 - 5 December 1926) was a French painter and a founder of Impressionism.
    - thought: The answer is Claude Monet.
      tool: finish
      input: Claude Monet
- question: The Danube flows into which sea that borders Romania?
  steps:
    - thought: I need to read about Danube.
      tool: search
      input: Danube
      observation: The Danube is the second longest river in Europe. It rises in Germany and flows through ten countries into the Black Sea.
    - thought: The answer is Black Sea.
      tool: finish
      input: Black Sea
- question: Are the Louvre and the Prado Museum in the same country?
  steps:
    - thought: I need to read about Louvre.
      tool: search
      input: Louvre
      observation: The Louvre is an art museum in Paris, France. It holds the Mona Lisa and the Venus de Milo.
    - thought: The answer is no.
      tool: finish
      input: "no"
